#compdef megalith
# Zsh completion for megalith. It asks the program for its commands and flags.
_megalith() {
  local program=${~words[1]} command=$words[2] earlier
  local -a names flags choices
  names=(${(f)"$($program help completions 2>/dev/null)"})
  # The flags after `launch ... train` are those of train.
  for earlier in $words[3,CURRENT-1]; do
    if [[ $command == launch ]] && (($names[(Ie)$earlier])); then command=$earlier; fi
  done
  if ((CURRENT == 2)) || [[ $PREFIX != -* && $command == (help|launch) ]]; then
    compadd -a names && return
  fi
  flags=(${(f)"$($program help $command completions 2>/dev/null)"})
  if [[ $PREFIX == -* ]]; then
    compadd -- ${flags%% *}
    return
  fi
  choices=(${(s:|:)${(M)flags:#$words[CURRENT-1] *\|*}#* })
  if (($#choices)); then
    compadd -a choices
  else
    compset -P @
    _files
  fi
}
# It is either sourced, or found as _megalith on the fpath.
if [[ $funcstack[1] == _megalith ]]; then _megalith "$@"; else compdef _megalith megalith; fi
