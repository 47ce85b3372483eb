# shellcheck shell=bash
# Three network namespaces, ann, bob and cat, on 100 Mb/s links to the sandbox's bridge, each with a private sshd.
# Source it inside enter_sandbox, which ends them all.
: "${work:?}"
declare -A holder=()

# on HOST COMMAND...
on() { nsenter --target "${holder[$1]}" --net --uts "${@:2}"; }
is_apart() { [[ $(readlink "/proc/$1/ns/uts") != "$(readlink /proc/self/ns/uts)" ]]; }
has_sshd() { [[ $(on "$1" ss --listening --tcp --numeric) == *:22\ * ]]; }

for key in host_key key other_key; do ssh-keygen -q -t ed25519 -N '' -f "$work/$key"; done
echo "* $(<"$work/host_key.pub")" >"$work/known_hosts"
cat >"$work/ssh_config" <<CONFIG
Host attic
  HostName 10.78.0.3
Host *
  User root
  KexAlgorithms curve25519-sha256
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile $work/known_hosts
  GlobalKnownHostsFile /dev/null
CONFIG
cat >"$work/sshd_config" <<CONFIG
HostKey $work/host_key
AuthorizedKeysFile $work/key.pub
PidFile none
StrictModes no
UsePAM no
PermitRootLogin yes
SetEnv TMPDIR=$work/tmp
CONFIG

# The sandbox's own users. The login shell is csh where there is one, and prints something first, as many do.
mkdir "$work/home"
echo 'echo Welcome' >"$work/home/.cshrc"
printf '%s\n' "root:*:0:0::$work/home:$(command -v tcsh || echo /bin/sh)" 'sshd:*:100:65534::/run/sshd:/bin/false' >"$work/passwd"
mount --bind "$work/passwd" /etc/passwd
echo 'hosts: files' >"$work/nsswitch.conf"
mount --bind "$work/nsswitch.conf" /etc/nsswitch.conf
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd

ip link add name lan type bridge
ip address add 10.78.0.254/24 dev lan
ip link set lan up
number=0
for host in ann bob cat; do
  echo "10.78.0.$((++number)) $host" >>"$work/hosts"
  unshare --net --uts sleep infinity &
  holder[$host]=$!
  wait_until is_apart "$!"
  on "$host" hostname "$host"
  ip link add name "to-$host" type veth peer name eth0 netns "${holder[$host]}"
  ip link set "to-$host" master lan up
  on "$host" ip -batch - <<<"address add 10.78.0.$number/24 dev eth0"$'\nlink set eth0 up\nlink set lo up'
  tc qdisc add dev "to-$host" root tbf rate 100mbit burst 64kb latency 20ms
  on "$host" tc qdisc add dev eth0 root tbf rate 100mbit burst 64kb latency 20ms
  on "$host" /usr/sbin/sshd -f "$work/sshd_config" -E "$work/sshd.log"
  wait_until has_sshd "$host"
done
