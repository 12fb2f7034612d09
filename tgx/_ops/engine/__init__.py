"""The compiled engine: C++ kernels for the CPU, which take pointers and run on torch's threads."""
