#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process. It makes the host's root its own, read-only, and runs /job there.
set -eu
/bin/busybox --install -s /bin
mkdir -p /proc /dev /original /host
mount -t proc none /proc
mount -t devtmpfs none /dev
# Which module needs which differs between kernels, so those that fail are tried again.
for _ in 1 2 3 4 5; do
  for module in /modules/*; do
    if [ -e "$module" ] && insmod "$module" 2>/dev/null; then rm "$module"; fi
  done
done
ip link set lo up

# The host's files do not change meanwhile, so the guest may keep all that it has read. But the host builds
# programs that the guest has just looked for, and newer kernels would remember them as missing.
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,negtimeout=0,msize=512000 host /original
mount --bind /original /host
mount -t proc none /host/proc
mount -t sysfs none /host/sys
mount -t securityfs none /host/sys/kernel/security
mount -t cgroup2 none /host/sys/fs/cgroup
echo +memory >/host/sys/fs/cgroup/cgroup.subtree_control
mount -t devtmpfs none /host/dev
mkdir /host/dev/pts /host/dev/shm
mount -t devpts -o ptmxmode=666 none /host/dev/pts
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
mount -t tmpfs none /host/dev/shm
mount -t tmpfs none /host/tmp
mount -t tmpfs -o mode=755 none /host/run

# The checkout may be under /tmp, or in a home that only its owner can enter.
while read -r folder; do
  mount -t tmpfs -o mode=755 none "/host$folder"
done </closed
while read -r folder; do
  mkdir -p "/host$folder"
  mount --bind "/original$folder" "/host$folder"
done </needed

# A port's name comes from the host a moment after its driver has loaded.
for name in output host; do
  until port=$(grep -lx "$name" /host/sys/class/virtio-ports/*/name); do
    sleep 0.1
  done
  port=$(basename "$(dirname "$port")")
  chmod 666 "/dev/$port"
  ln -s "$port" "/dev/$name"
done

cp /job /host/run/job
mkfifo /host/run/init
# Unlike chroot, this leaves user namespaces allowed. The shell reaps orphans while it waits for a
# script from the job, which then runs as the first process.
# shellcheck disable=SC2016
exec switch_root /host /bin/sh -c '
  setsid --wait bash /run/job </dev/null 2>&1 | cat >/dev/output &
  exec sh -c "$(cat /run/init)"'
