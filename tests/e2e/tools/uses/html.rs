//! The HTML report, in Chromium, from `file://`.

use std::fs;

use profdrain_tests::Compiler::Clang22;
use profdrain_tests::{Browser, Build, Need, Scratch, Start, gpu_arch, require};
use serde_json::json;

use super::{SUMS, compile, profdrain, project, run, write};
use crate::tools::{classify, collected_on_gpu, words};

const NAMES: &str = "#tree li .row > :first-child";

/// The first page of `report out --format html OPTIONS`.
#[track_caller]
fn browse(scratch: &Scratch, options: &str) -> Browser {
    let report = format!("report out --format html -o pages {options}");
    profdrain(scratch, report.trim()).succeed();
    let mut browser = Browser::new();
    browser.open(scratch.join("pages/index.html"));
    browser
}

/// From the first page, by keyboard, to the first file whose path has `text`.
fn open_file(browser: &mut Browser, text: &str) {
    browser.press("/");
    browser.call("Input.insertText", json!({"text": text}));
    browser.press("ArrowDown");
    browser.load(|it| it.press("Enter"));
}

fn focused(browser: &mut Browser) -> String {
    browser.texts(":focus > :first-child, .stop:focus").concat()
}

#[test]
fn a_line_has_the_hosts_and_the_gpus_counts_side_by_side_in_light_and_dark() {
    require!(Need::Program("chromium"));
    let scratch = collected_on_gpu(&classify(Clang22).coverage().executable());
    let (mut browser, gpu) = (browse(&scratch, ""), gpu_arch());
    browser.open(scratch.join("pages").join(&gpu).join("index.html"));
    browser.await_page(scratch.join("pages/index.html"));
    open_file(&mut browser, "classify");
    assert_eq!(browser.texts(".head .count"), ["host", &gpu]);
    for (line, counts) in [(7, ["", "128"]), (8, ["", "100"]), (14, ["1", ""])] {
        assert_eq!(browser.texts(&format!("#L{line} .count")), counts);
    }
    assert_eq!(browser.texts("mark"), ["return 1"]);
    assert!(browser.texts("[popover] td").is_empty());
    browser.evaluate("document.querySelector('#L8 button').focus()");
    browser.press("Enter");
    assert_eq!(
        browser.texts("[popover] td"),
        ["i % 3 == 0", &gpu, "34", "66"]
    );

    // The contrast of WCAG 2, for each piece of text on the page's background.
    let measure = r"{
      const light = color => color.match(/[\d.]+/g).slice(0, 3)
        .map((value, index) => (value / 255) ** 2.2 * [0.2126, 0.7152, 0.0722][index])
        .reduce((sum, part) => sum + part, 0.05);
      const page = light(getComputedStyle(document.documentElement).backgroundColor);
      const texts = [...document.querySelectorAll('body *')].map(it => light(getComputedStyle(it).color));
      [page > 0.5, texts.every(text => Math.max(text / page, page / text) >= 4.5)]
    }";
    for (theme, is_light) in [("dark", false), ("light", true)] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": theme}]});
        browser.call("Emulation.setEmulatedMedia", features);
        assert_eq!(browser.evaluate(measure), json!([is_light, true]));
    }
}

#[test]
fn the_pages_name_template_instances_as_the_source_does() {
    let build = Build::new(Clang22, "devices/first_unit.hip").source("devices/second_unit.hip");
    let scratch = collected_on_gpu(&build.coverage().executable());
    profdrain(&scratch, "report out --format html").succeed();
    let mut search = scratch.command("grep");
    (search.args(["-rF", "fill&lt;20&gt;(int*)", "profdrain-report"])).succeed();
}

#[test]
fn the_keys_reach_the_tree_the_gaps_and_a_lines_tests() {
    require!(Need::Program("chromium"));
    let scratch = project();
    write(&scratch, "a/idle.c", "int idle(void) { return 0; }\n");
    write(
        &scratch,
        "whole.c",
        "__attribute__((constructor)) void early(void) {}\n",
    );
    compile(&scratch, "sums", &["src/sums.c", "a/idle.c", "whole.c"]);
    run(&scratch, "", "./sums -");
    fs::rename(scratch.out(), scratch.join("base")).unwrap();
    run(&scratch, "--label <adds>", "./sums");
    let mut browser = browse(&scratch, "--by-test --diff base");
    assert_eq!(
        browser.texts(NAMES),
        ["a/", "idle.c", "src/", "sums.c", "whole.c"]
    );
    browser.press("Tab Tab Tab Enter Enter");
    assert_eq!(
        browser.texts(NAMES),
        ["whole.c", "src/", "sums.c", "a/", "idle.c"]
    );
    // Only one file has branches, and it comes first in both directions.
    for _ in 0..2 {
        browser.evaluate("document.querySelectorAll('#tree button')[3].click()");
        assert_eq!(browser.texts(NAMES)[0], "src/");
    }
    for (keys, name, rows) in [
        ("ArrowDown ArrowLeft", "src/", 4),
        ("ArrowDown", "a/", 4),
        ("ArrowUp ArrowRight ArrowRight", "sums.c", 5),
        ("ArrowLeft", "src/", 5),
    ] {
        browser.press(keys);
        assert_eq!(
            (focused(&mut browser), browser.texts(NAMES).len()),
            (name.into(), rows)
        );
    }
    browser.press("ArrowDown");
    browser.load(|it| it.press("Enter"));
    browser.evaluate("location.hash = 'L8'");
    browser.press("n");
    assert_eq!(focused(&mut browser), "11");
    for (key, line) in [("p", "4"), ("n", "11"), ("n", "13"), ("p", "11")] {
        browser.press(key);
        assert_eq!(focused(&mut browser), line);
    }
    browser.press("Tab Tab Enter");
    assert_eq!(browser.texts("[popover] td"), ["<adds>"]);
    assert_eq!(
        browser.texts("#L2 .tag, #L5 .tag, #L8 .tag"),
        ["new on host", "lost on host"]
    );
    browser.press("Escape");
    browser.load(|it| it.press("u"));
    browser.press("/ n o n e");
    assert_eq!(
        browser.texts("#tree li, #no-match"),
        ["No file's path has this text."]
    );
}

#[test]
fn source_text_and_paths_stay_text_and_a_missing_file_is_said() {
    require!(Need::Program("chromium"));
    let scratch = Scratch::new();
    let name = "\"><img src=x onerror=document.title=1>#?%2e&amp;.c";
    let comment = "// </code></main><script>document.title=1</script><!-- &lt; ";
    let text = format!("{SUMS}{comment}\u{202e}\u{1b}").replace('\n', "\r\n");
    write(&scratch, name, [text.as_bytes(), b"\xff\r\n"].concat());
    write(&scratch, "<b>/gone.c", "int gone(void) {\n  return 0;\n}\n");
    compile(&scratch, "sums", &[name, "<b>/gone.c"]);
    run(&scratch, "", "./sums");
    let mut browser = browse(&scratch, "");
    assert_eq!(browser.texts(NAMES), ["<b>/", "gone.c", name]);
    open_file(&mut browser, "onerror");
    assert_eq!(browser.texts("h1"), [name]);
    let last = format!("{comment}\\u{{202e}}\\u{{1b}}\u{fffd}");
    assert_eq!(
        browser.texts(".line > code"),
        Vec::from_iter(SUMS.lines().chain([&*last]))
    );
    assert_eq!(
        browser.evaluate("document.querySelectorAll('img, body script').length"),
        0
    );

    fs::remove_file(scratch.join("<b>/gone.c")).unwrap();
    write(&scratch, name, "int shorter;\n");
    let finished = profdrain(&scratch, "report out -f html -o pages").finish();
    (finished.assert_code(1)).assert_stderr_has("cannot show the lines of 1 source file");
    browser.open(scratch.join("pages/index.html"));
    open_file(&mut browser, "onerror");
    assert!(browser.texts(".note")[0].contains("changed since the build"));
    browser.load(|it| it.press("u"));
    assert!(browser.texts(".note")[0].contains("<b>/gone.c"));
    browser.press("ArrowDown ArrowDown");
    browser.load(|it| it.press("Enter"));
    assert!(browser.texts(".note")[0].contains("cannot be shown: No such file"));
    assert_eq!(browser.texts("td"), ["host", "", "1-3"]);
}

#[test]
fn a_folder_of_ten_thousand_files_is_sorted_and_filtered() {
    require!(Need::Program("chromium"));
    let scratch = Scratch::new();
    let mut main = String::from("int f7777(void);\nint main(void) { return f7777(); }\n");
    for index in 0..10_000 {
        let name = format!("{index:04}.h");
        write(
            &scratch,
            &name,
            format!("int f{index}(void) {{ return 0; }}\n"),
        );
        main += &format!("#include \"{name}\"\n");
    }
    write(&scratch, "main.c", main);
    compile(&scratch, "many", &["main.c"]);
    run(&scratch, "", "./many");
    let mut browser = browse(&scratch, "");
    let names = browser.texts(NAMES);
    assert_eq!(
        names,
        Vec::from_iter((0..200).map(|it| format!("{it:04}.h")))
    );
    assert_eq!(browser.texts(".more"), ["Show more of the other 9,801"]);
    browser.press("Tab Tab Tab Enter Enter");
    assert_eq!(browser.texts(NAMES)[..3], ["7777.h", "main.c", "0000.h"]);
    browser.evaluate("document.querySelector('.more').focus()");
    browser.press("Enter");
    assert_eq!(focused(&mut browser), "0198.h");
    assert_eq!(browser.texts(NAMES).len(), 400);
    open_file(&mut browser, "9999");
    assert_eq!(
        browser.texts("#L1 .count, #L1 code"),
        ["0", "int f9999(void) { return 0; }"]
    );
}

#[test]
fn lines_in_flight_are_marked_and_bounds_are_said() {
    require!(Need::Program("chromium"));
    let scratch = Scratch::new();
    let text = "#include <signal.h>\nint main(void) {\n  raise(SIGTERM);\n  return 0;\n}\n";
    // Only a line table says where a thread was.
    for (name, lines) in [("placed", "-g"), ("unplaced", "-g0")] {
        write(&scratch, &format!("{name}.c"), text);
        compile(&scratch, name, &[&format!("{name}.c"), lines]);
        scratch.profdrain_run([scratch.join(name)]).finish();
    }
    let summary = profdrain(&scratch, "report out").succeed().stdout;
    assert_eq!(words(&summary, "unplaced.c")[1], "~");
    assert_eq!(words(&summary, "In flight").last(), Some(&"placed.c:3"));

    let mut browser = browse(&scratch, "");
    assert!(browser.texts(".note")[0].contains("only bounds"));
    assert_eq!(browser.texts("[data-path='placed.c'] .tag"), ["in flight"]);
    assert_eq!(browser.texts("[data-path='unplaced.c'] .tag"), ["bounds"]);
    open_file(&mut browser, "placed");
    assert_eq!(browser.texts("#L3 .tag, #L4 .count"), ["in flight", "0"]);
    assert_eq!(browser.texts(".tag, .note").len(), 1);
    browser.load(|it| it.press("u"));
    open_file(&mut browser, "unplaced");
    assert!(browser.texts(".tag, .note")[0].contains("only bounds"));
}
