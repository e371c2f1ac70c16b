# @package _global_
# The same as task=audit, for a sweep that runs it beside the four pairs.
task: audit
