#!/usr/bin/env bash
# lockstep-run over a real sshd on each of three hosts.
#   ssh_test.sh PATH/TO/lockstep-run PATH/TO/hello_all_reduce PATH/TO/fashion_mnist
# shellcheck disable=SC2016 # the workers' scripts are expanded by the workers
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
run=$(realpath "$1") hello=$(realpath "$2") trainer=$(realpath "$3")
here=$(dirname "$(realpath "$0")")
# shellcheck source=cmake/packages.sh
source "$root/cmake/packages.sh"
use_unpacked openssh-server
sshd=$(command -v sshd) || skip "${0##*/} needs sshd, which tests/run unpacks"
((EUID == 0)) || skip "${0##*/} needs root, for sshd"
sandbox_seconds=400 enter_sandbox "$@"
# shellcheck source=tests/launch/common.sh
source "$here/common.sh"
# shellcheck source=tests/launch/three_hosts.sh
source "$here/three_hosts.sh"
export TMPDIR=$scratch/tmp
ssh=(--ssh "ssh -F $scratch/ssh_config -i $scratch/key")
three=("${ssh[@]}" -H "ann,bob,cat")
cd "$scratch"

# refused STATUS TEXT ARGUMENT...
refused() {
  local began=$SECONDS
  expect "$1" "${@:3}"
  has err "$2"
  ((SECONDS - began <= 10)) || fail "it took $((SECONDS - began)) s to say: $2"
}

echo "== this machine, a name and an alias that only ssh knows; the program is copied"
printf '\xef\xbb\xbf# ours\r\nlocalhost slots=1\r\nann slots=2\r\nattic\r\n' >hostfile
expect 0 "${ssh[@]}" --hostfile hostfile --copy "$hello"
has out "[3] replica 3 of 4: 10 100 1000"
is_clean || fail "files are left"
check_arguments 0 "${ssh[@]}" -H bob

echo "== no command line has the secret, the job or a forwarded value"
TOKEN=hush$RANDOM expect 0 "${ssh[@]}" -H bob -x TOKEN --copy sh -c 'printf "%s\n" "$TOKEN" "$LOCKSTEP_SECRET" "$LOCKSTEP_JOB" >secrets
  cat /proc/[0-9]*/cmdline >lines 2>/dev/null; echo "$0 on $(hostname)"'
has out "/bin/sh on bob"
has out "$scratch/tmp/lockstep-run."
has lines BatchMode
{ (($(grep -c ........ secrets) >= 2)) && ! grep -qaFf secrets lines; } || fail "one of these is on a command line: $(<secrets)"

echo "== the secret and the protection are the launcher's, whatever a login sets"
printf '%s\n' '#!/bin/sh' 'LOCKSTEP_SECURITY=none LOCKSTEP_SECRET=theirs LOCKSTEP_SECRET_FILE=theirs exec /bin/sh' >login
chmod +x login
showing=(--ssh ./login -H bob sh -c 'echo "${#LOCKSTEP_SECRET} ${LOCKSTEP_SECRET_FILE-unset} ${LOCKSTEP_SECURITY-unset}"')
LOCKSTEP_SECRET=mine LOCKSTEP_SECRET_FILE=mine expect 0 "${showing[@]}"
has out "64 unset unset"
LOCKSTEP_SECURITY=authenticate expect 0 "${showing[@]}"
has out "64 unset authenticate"

echo "== programs that differ"
mkdir newer
printf '#!/bin/sh\necho newer\n' >newer/true
chmod +x newer/true
two=("${ssh[@]}" -H "localhost,bob")
PATH=$scratch/newer:$PATH refused 1 "differs from that on localhost. Send it with --copy, or pass --allow-different-programs" "${two[@]}" true
has err "bob: its program"
lacks out newer
PATH=$scratch/newer:$PATH expect 0 "${two[@]}" --copy true
has out "[1] newer"
PATH=$scratch/newer:$PATH expect 0 "${two[@]}" --allow-different-programs true
has out "[0] newer"
lacks out "[1] newer"

echo "== signals (at $SECONDS s)"
check_signals 3 "${three[@]}"
check_scheduler 1 "${ssh[@]}" -H bob

echo "== a host that stays away for longer than the join limit"
LOCKSTEP_LIVENESS_TIMEOUT=2 LOCKSTEP_JOIN_TIMEOUT=3 start "${three[@]}" -x "$mark" "$scratch/family"
wait_until has_lines out up 3
ip link set to-cat nomaster
finish 1
has err "the job failed: worker 2 on cat is lost: nothing was heard from it for 3 s"
wait_until is_clean
ip link set to-cat master lan

echo "== mistakes (at $SECONDS s)"
refused 1 "bbo: no such host name" "${ssh[@]}" -H ann,bbo true
refused 1 "bob: it refused your key" --ssh "ssh -F $scratch/ssh_config -i $scratch/other_key" -H bob true
refused 1 "bob: its host key is not known yet" --ssh "ssh -F $scratch/ssh_config -o UserKnownHostsFile=/dev/null" -H bob true
refused 127 'bob: there is no program "./trainer"' "${ssh[@]}" -H bob ./trainer
on bob nft -f - <<<'table inet wall { chain input { type filter hook input priority 0; tcp dport 29401 drop; }; }'
refused 1 "ann cannot reach bob on port 29401 of 10.78.0.2: no answer" "${ssh[@]}" -H ann,bob:2 --port 29400 "$hello"
on bob nft 'flush chain inet wall input; add rule inet wall input tcp dport 29401 reject with tcp reset'

echo "== doctor (at $SECONDS s)"
TF_CONFIG='{"cluster": {"worker": ["ann:29401", "bob:29401", "bbo:1"]}, "task": {"type": "worker", "index": 0}}' \
  expect 1 doctor "${ssh[@]}" ./trainer
has out "from TF_CONFIG"
has out "- ann cannot reach bob on port 29401 of 10.78.0.2: refused, so a firewall blocks the port. Open it on bob"
has out "- bbo: no such host name"
has out '- ann: there is no program "./trainer"'
expect 0 doctor "${three[@]}" --model-size 25M "$hello"
cat out
has_lines out 'round trip .* Mb/s' 6 || fail "not all pairs were measured"
has out "An all-reduce of 100 MB"
has out "Compression would pay"
has out "By one core's arithmetic, "

echo "== fashion_mnist survives a killed worker (at $SECONDS s)"
# shellcheck source=tests/launch/training.sh
source "$here/training.sh"
training=("${noting_pid[@]}" "$trainer" --distribute multi --data data --epochs 4 --json)
start "${three[@]}" -x "$mark" --max-restarts 1 "${training[@]}" --checkpoint saved
wait_until has_lines err 'epoch 2' 1
kill -KILL "$(<pid1)"
finish 0
cat err out
has err "the job failed: worker 1 on bob was killed by SIGKILL"
check_resumed_alike 3

echo "== with --min-workers, the chief's host is called again when its ssh ends (at $SECONDS s)"
start "${three[@]}" -x "$mark" --min-workers 3 "${training[@]}" --elastic
wait_until has_lines err 'epoch 2' 1
for child in $(children_of "$launcher"); do
  ! grep -qzx ann "/proc/$child/cmdline" || kill -KILL "$child"
done
finish 0
has err "worker 0 on ann is lost: the ssh connection has ended"
lacks err "the job failed"
check_resumed_alike 3

echo "== a replacement whose program has changed since the start is refused (at $SECONDS s)"
printf '#!/bin/sh\necho $$ >"pid$LOCKSTEP_RANK"\nexec "$@"\n' >wrapper
chmod +x wrapper
start "${three[@]}" -x "$mark" --min-workers 2 ./wrapper "${training[@]}" --elastic
wait_until has_lines err 'epoch 2' 1
echo '# rebuilt' >>wrapper
kill -KILL "$(<pid2)"
finish 0
has err "has changed since the job started, and would differ from the other workers'"
check_resumed_alike 2

echo "== a ps has the host that the workers leave free (at $SECONDS s)"
expect 0 "${three[@]}" -n 2 --ps 1 sh -c 'hostname; exec "$@"' - "$trainer" --distribute ps --data data --epochs 1
has out "[ps 0] cat"
has out "[1] test accuracy"
echo "== passed in $SECONDS s"
