"""Secure aggregation: the server learns the sum of the devices' vectors, and no single vector.

There are two protocols. `masker` and `coordinator` run double masking among peers (Bonawitz et al.,
CCS 2017). `sealing` and `helper` share each vector between the server and a second aggregator.
"""
