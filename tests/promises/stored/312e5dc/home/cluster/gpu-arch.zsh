case ":${PYTHONPATH-}:" in
  *:/@HOME@/cluster/hook:*) ;;
  *) export PYTHONPATH=/@HOME@/cluster/hook"${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
