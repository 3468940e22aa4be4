"""ONNX, out. Maps are NCHW here: N is 1 in a streaming model, and the steps in a whole-sequence one."""
