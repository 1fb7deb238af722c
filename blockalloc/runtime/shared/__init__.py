"""The words of shared memory through which the caller and its workers steer each other."""
