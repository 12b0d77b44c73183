"""Start times, fixed timers, and the options of schedules."""
