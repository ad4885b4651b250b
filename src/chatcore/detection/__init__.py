"""Components that all detectors share: the protocol, sliding windows, the warning rule and calibration."""
