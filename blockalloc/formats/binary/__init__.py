"""Records of one size: blocks, NumPy records and .npy files."""
