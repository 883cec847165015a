"""How far each plant has drifted from what its version was trained on."""
