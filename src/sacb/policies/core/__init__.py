"""What every policy is built on: the interface, input checks, compiled loops, saving and the contract."""
