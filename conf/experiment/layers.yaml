# @package _global_
# Every layer of `model` against each label and each handcrafted set.
task: layers
