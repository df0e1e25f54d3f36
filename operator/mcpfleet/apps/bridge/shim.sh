# The first process of a stdio server's container: bash shim.sh COMMAND [ARG ...]
#
# It runs COMMAND whenever the bridge asks (see shim.py), and ends when the bridge does. The image may
# hold nothing else, so it uses only builtins and the tee beside it. Variables have a prefix because
# assigning to one of the server's would change its environment.
mcpfleet_home=${0%/*}

serve() {
  exec 3>"$mcpfleet_folder/events" || exit
  exec 4> >(exec "$mcpfleet_home/tee" -p "$mcpfleet_folder/stderr" >&2 3>&-)
  set -m # The server gets a process group of its own.
  { (trap - TERM; exec -- "$@") 2>&4 3>&- 4>&- & } <"$mcpfleet_folder/stdin" >"$mcpfleet_folder/stdout" || exit
  set +m
  echo $! >&3
  wait $! 2>/dev/null
  mcpfleet_status=$?
  kill -KILL -- -$! 2>/dev/null
  echo $mcpfleet_status >&3
}

trap exit TERM
exec 3<"$mcpfleet_home/control"
trap '' TERM # From here on the bridge decides, once its calls have finished.

while read -r -u 3 mcpfleet_verb mcpfleet_subject; do
  case $mcpfleet_verb in
    start) mcpfleet_folder=$mcpfleet_home/$mcpfleet_subject; serve "$@" & ;;
    *) kill "-$mcpfleet_verb" -- "-$mcpfleet_subject" 2>/dev/null ;;
  esac
done
exit 0
