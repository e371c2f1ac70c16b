name: calibrated
