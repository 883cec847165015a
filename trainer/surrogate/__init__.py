"""A simulator learnt from logs. Fitting one needs scikit-learn; running one needs neither that nor torch."""
