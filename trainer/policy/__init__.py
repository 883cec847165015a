"""What a policy is: its observations, its networks, and the ONNX graph that it is exported as."""
