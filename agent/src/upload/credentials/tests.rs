use super::*;

const AMAZON: [(&str, &str); 2] = [
    (
        ".aws/config",
        "[default]\nregion = eu-west-1\n[profile ci]\nregion=us-west-2\ns3 =\n  region = no\n\
         endpoint_url = http://127.0.0.1:9\n[profile sso]\nsso_session = corp\n",
    ),
    (
        ".aws/credentials",
        "# mine\n[default]\naws_access_key_id = A\naws_secret_access_key = a/b+c\\n=\n\n\
         [ci]\nAWS_ACCESS_KEY_ID=C\naws_secret_access_key=c\naws_session_token=t",
    ),
];

/// The source, and each setting as `name=value`.
fn found(cloud: Cloud, files: &[(&str, &str)], variables: &str) -> Result<String, String> {
    let home = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let home = home.path().to_str().unwrap();
    let variables = variables.split(' ').filter_map(|it| it.split_once('='));
    let variables = variables.chain([("HOME", home)]);
    let environment: Environment = variables.map(|it| (it.0.into(), it.1.into())).collect();
    let settings = environment.settings(cloud).map_err(|it| it.to_string())?;
    let values = settings
        .values
        .iter()
        .map(|it| format!(" {}={}", it.0, it.1));
    Ok(format!("{}:{}", settings.source, String::from_iter(values)).replace(home, "~"))
}

#[test]
fn an_aws_profile_gives_keys_and_a_region_however_its_files_were_saved() {
    let windows =
        AMAZON.map(|(name, text)| (name, format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    for files in [AMAZON, windows.each_ref().map(|it| (it.0, &*it.1))] {
        assert_eq!(
            found(Cloud::Amazon, &files, "").unwrap(),
            "an AWS profile: aws_access_key_id=A aws_region=eu-west-1 aws_secret_access_key=a/b+c\\n="
        );
        assert_eq!(
            found(Cloud::Amazon, &files, "AWS_PROFILE=ci").unwrap(),
            "an AWS profile: aws_access_key_id=C aws_allow_http=true \
             aws_endpoint_url=http://127.0.0.1:9 aws_profile=ci aws_region=us-west-2 \
             aws_secret_access_key=c aws_session_token=t"
        );
    }
}

#[test]
fn the_environment_comes_before_a_profile_and_a_role_after_it() {
    let keys = "AWS_ACCESS_KEY_ID=E\n AWS_SECRET_ACCESS_KEY=e AWS_DEFAULT_REGION=r";
    assert_eq!(
        found(Cloud::Amazon, &AMAZON, keys).unwrap(),
        "the environment: aws_access_key_id=E aws_region=r aws_secret_access_key=e"
    );
    let role = "AWS_ROLE_ARN=r AWS_WEB_IDENTITY_TOKEN_FILE=f";
    let web = found(Cloud::Amazon, &AMAZON, role).unwrap();
    assert!(web.starts_with("a web identity") && !web.contains("key"));
    let none = found(Cloud::Amazon, &[], "AWS_ACCESS_KEY_ID=");
    assert_eq!(none.unwrap(), "the instance's role:");
}

#[test]
fn a_profile_that_cannot_be_used_does_not_give_way_to_the_instance() {
    let refusal = |files, variables| found(Cloud::Amazon, files, variables).unwrap_err();
    assert!(refusal(&AMAZON, "AWS_PROFILE=sso").contains("export-credentials"));
    assert!(refusal(&AMAZON, "AWS_PROFILE=typo").contains("no AWS profile called typo"));
    let broken = refusal(&[(".aws/credentials", "[default]\nhunter2")], "");
    assert!(broken.contains("cannot understand line") && !broken.contains("hunter2"));
}

#[test]
fn gcloud_s_login_is_used_unless_the_environment_has_credentials() {
    let login = [(".config/gcloud/application_default_credentials.json", "{}")];
    assert_eq!(
        found(Cloud::Google, &login, "").unwrap(),
        "gcloud's application default credentials: \
         google_application_credentials=~/.config/gcloud/application_default_credentials.json"
    );
    let given = found(Cloud::Google, &login, "GOOGLE_APPLICATION_CREDENTIALS=/k");
    assert_eq!(
        given.unwrap(),
        "the environment: google_application_credentials=/k"
    );
    let none = found(Cloud::Google, &[], "");
    assert_eq!(none.unwrap(), "the instance's service account:");
}

#[test]
fn azure_takes_a_key_then_the_login_then_the_managed_identity() {
    let login = [(
        ".azure/azureProfile.json",
        "\u{feff}{\"subscriptions\": [{}]}",
    )];
    let logout = [(".azure/azureProfile.json", "{\"subscriptions\": []}")];
    let stored = [(".azure/config", "[storage]\naccount = a\nkey = k==")];
    let (account, name) = ("AZURE_STORAGE_ACCOUNT=a", "azure_storage_account_name=a");
    let connection = "AZURE_STORAGE_CONNECTION_STRING=AccountName=a;AccountKey=k==";
    for (files, variables, expected) in [
        (
            &login,
            connection,
            "the environment: azure_storage_account_key=k== NAME",
        ),
        (
            &stored,
            "",
            "the Azure CLI's configuration: azure_storage_account_key=k== NAME",
        ),
        (
            &login,
            account,
            "the Azure CLI's login: NAME azure_use_azure_cli=true",
        ),
        (&logout, account, "the managed identity: NAME"),
    ] {
        let found = found(Cloud::Azure, files, variables).unwrap();
        assert_eq!(found, expected.replace("NAME", name));
    }
    let refusal = found(Cloud::Azure, &login, "").unwrap_err();
    assert!(refusal.contains("AZURE_STORAGE_ACCOUNT"));
}
