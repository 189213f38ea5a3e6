"""The two stages that every estimator shares: out-of-fold scores, and calibration."""
