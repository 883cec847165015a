"""Excitation: a bounded test signal on one device, for logs that show too little of the plant."""
