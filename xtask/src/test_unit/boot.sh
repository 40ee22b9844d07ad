#!/bin/sh
# As a guest's first process: installs the agent ($2) with the unit and the configuration in $1, and
# becomes systemd, which reports to the socket $3. The root is read-only, so what must change gets a
# file system in memory.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin NOTIFY_SOCKET="$3"
mount -t tmpfs -o mode=755 none /run
mkdir -p /run/etc/profdrain /run/units/profdrain.service.d
cp -L /etc/passwd /etc/group /etc/ld.so.cache /etc/os-release /run/etc
cp "$1/config.toml" /run/etc/profdrain
cp "$1/profdrain.service" /run/units
cp "$2" /run/profdrain-agent
mount --bind /run/etc /etc
mount -t tmpfs -o mode=755 none /var/lib
mount -t tmpfs -o mode=755 none /usr/local/bin
mv /run/profdrain-agent /usr/local/bin/profdrain
umount /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup

cd /run/units
# As in the tarball's unit.
sed -i 's|=/usr/bin/profdrain|=profdrain|' profdrain.service
# There is no journal, and an emulated processor needs time.
printf '[Service]\nStandardError=append:/run/log\nTimeoutSec=5min\n' >profdrain.service.d/guest.conf
sed -i 's|^#hold_timeout = .*|hold_timeout = "60s"|' /etc/profdrain/config.toml
touch /run/log
for target in sysinit basic shutdown; do
  printf '[Unit]\nDefaultDependencies=no\n' >"$target.target"
done
exec env container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/nonexistent \
  SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent /lib/systemd/systemd --system --unit=basic.target
