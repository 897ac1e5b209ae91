"""Benchmarks. The C++ ones here are what `holdall bench` runs."""
