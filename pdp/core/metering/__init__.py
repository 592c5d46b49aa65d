"""Admit and Settle as a state machine. Time and database replies are passed in."""
