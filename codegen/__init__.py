"""Turns an optimized plan into OpenCL C and a list of launches. Pure: it needs no device."""
