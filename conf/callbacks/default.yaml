# DeltaEarlyStopping and LastEpochsAveraging always run, built from `training`, unless an entry
# here replaces them. callbacks.NAME._target_=CLASS adds an entry.
{}
