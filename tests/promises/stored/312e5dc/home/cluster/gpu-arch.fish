if not contains -- '/@HOME@/cluster/hook' $PYTHONPATH
    set --global --export --path PYTHONPATH '/@HOME@/cluster/hook' $PYTHONPATH
end
