"""Physics as pure functions on awkward arrays. This package does not use files, clusters or neural networks."""
