"""The steps that both compilers take: fusion, copies, offloading and pipelining."""
