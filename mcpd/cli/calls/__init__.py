"""The parts of `call` and its kin: arguments in, one request, and its result out."""
