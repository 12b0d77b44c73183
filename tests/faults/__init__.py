"""The promises, under real faults, simulated faults and generated workflows."""
