# Packs the tree that `cargo xtask dist` has laid out, as it is.
%global __os_install_post %{nil}
%global _build_id_links none
# RHEL 8's rpm reads this payload.
%global _binary_payload w6.gzdio

Name: profdrain
Version: @VERSION@
Release: 1
Summary: Collector of LLVM profiles from running CPU and HIP processes
License: Apache-2.0 OR MIT
Recommends: ca-certificates
Packager: @PACKAGER@

%description
profdrain reads the coverage and PGO counters of instrumented programs from
outside, on the CPU and on AMD GPUs, and writes ordinary .profraw files, even
for a process that is killed or never ends.

The package has the command and a service that collects from the whole machine.

%install
cp -a "%{tree}/." "%{buildroot}"

%post
if [ "$1" -eq 1 ]; then
  systemctl --no-reload preset profdrain.service || :
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" -gt 1 ]; then
    systemctl try-restart profdrain.service || :
  elif systemctl --quiet is-enabled profdrain.service; then
    systemctl start profdrain.service || :
  fi
fi

%preun
if [ "$1" -eq 0 ]; then
  systemctl --no-reload disable profdrain.service || :
  if [ -d /run/systemd/system ]; then
    systemctl stop profdrain.service || :
  fi
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
fi

%files
%dir /etc/profdrain
%config(noreplace) /etc/profdrain/config.toml
/usr/bin/profdrain
/usr/lib/systemd/system/profdrain.service
/usr/lib/systemd/system-preset/80-profdrain.preset
/usr/share/bash-completion/completions/profdrain
/usr/share/fish/vendor_completions.d/profdrain.fish
/usr/share/zsh/site-functions/_profdrain
%doc /usr/share/doc/profdrain
%doc /usr/share/man/man1/*
%license /usr/share/licenses/profdrain
