"""Unattended retraining of a model directory: `tfrecs train`, `update` and `rollback`.

A job locks the directory, reuses its state, passes the gate and publishes a version.
The modules that read options and files, and `rollback`, load without TensorFlow.
"""
