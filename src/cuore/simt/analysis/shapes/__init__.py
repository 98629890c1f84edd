"""Works out how each register varies across a warp's lanes, and where lanes can be apart."""
