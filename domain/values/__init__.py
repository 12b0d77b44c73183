"""Users' values, the state that holds them, and ids: what is accepted, and how it is encoded."""
