# shellcheck shell=bash
# Three network namespaces, ann, bob and cat, on 100 Mb/s links to the sandbox's bridge, each with a private sshd.
# Source it inside enter_sandbox, which ends them all, with the server's whole path in $sshd.
: "${scratch:?}" "${sshd:?}"

has_sshd() { [[ $(on "$1" ss --listening --tcp --numeric) == *:22\ * ]]; }

for key in host_key key other_key; do ssh-keygen -q -t ed25519 -N '' -f "$scratch/$key"; done
echo "* $(<"$scratch/host_key.pub")" >"$scratch/known_hosts"
cat >"$scratch/ssh_config" <<CONFIG
Host attic
  HostName 10.78.0.3
Host *
  User root
  KexAlgorithms curve25519-sha256
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile $scratch/known_hosts
  GlobalKnownHostsFile /dev/null
CONFIG
cat >"$scratch/sshd_config" <<CONFIG
HostKey $scratch/host_key
AuthorizedKeysFile $scratch/key.pub
PidFile none
StrictModes no
UsePAM no
PermitRootLogin yes
SetEnv TMPDIR=$scratch/tmp
CONFIG
# From OpenSSH 9.8 on, sshd has helper programs, which an unpacked one would seek where they are not.
for helper in Session Auth; do
  path=${sshd%/sbin/sshd}/lib/openssh/sshd-${helper,}
  [[ ! -x $path ]] || echo "Sshd${helper}Path $path" >>"$scratch/sshd_config"
done

# The sandbox's own users and /run, with what sshd needs to drop its privileges. The login shell is csh where there is
# one, and prints something first, as many do.
mkdir "$scratch/home"
echo 'echo Welcome' >"$scratch/home/.cshrc"
printf '%s\n' "root:*:0:0::$scratch/home:$(command -v tcsh || echo /bin/sh)" 'sshd:*:100:65534::/run/sshd:/bin/false' >"$scratch/passwd"
mount --bind "$scratch/passwd" /etc/passwd
echo 'hosts: files' >"$scratch/nsswitch.conf"
mount --bind "$scratch/nsswitch.conf" /etc/nsswitch.conf
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd

add_hosts ann bob cat
for host in ann bob cat; do
  tc qdisc add dev "to-$host" root tbf rate 100mbit burst 64kb latency 20ms
  on "$host" tc qdisc add dev eth0 root tbf rate 100mbit burst 64kb latency 20ms
  on "$host" "$sshd" -f "$scratch/sshd_config" -E "$scratch/sshd.log"
  wait_until has_sshd "$host"
done
