"""What a model of past operation adds to the state: a forecast, a risk score and the monitor's score."""
