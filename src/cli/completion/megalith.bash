# Bash completion for megalith. It asks the program for its commands and flags.
_megalith() {
  local program=${COMP_WORDS[0]/#\~/$HOME} word=${COMP_WORDS[COMP_CWORD]}
  local previous=${COMP_WORDS[COMP_CWORD - 1]} command=${COMP_WORDS[1]} commands candidates earlier
  commands=$("$program" help completions 2>/dev/null)
  # The flags after `launch ... train` are those of train.
  for earlier in "${COMP_WORDS[@]:2:COMP_CWORD > 2 ? COMP_CWORD - 2 : 0}"; do
    if [[ $command == launch ]] && grep -qxF -- "$earlier" <<<"$commands"; then command=$earlier; fi
  done
  if ((COMP_CWORD == 1)) || [[ $word != -* && ($command == help || $command == launch) ]]; then
    candidates=$commands
  elif [[ $word == -* ]]; then
    candidates=$("$program" help "$command" completions 2>/dev/null | cut -d ' ' -f 1)
  else
    candidates=$("$program" help "$command" completions 2>/dev/null |
      awk -v flag="$previous" '$1 == flag && gsub(/[|]/, " ", $2) { print $2 }')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$candidates" -- "$word")
}
# Without a candidate, it completes a file's name.
complete -o default -o bashdefault -F _megalith megalith
