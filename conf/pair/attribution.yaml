# @package _global_
# The same as task=attribution, for a sweep that runs it beside the four pairs.
task: attribution
