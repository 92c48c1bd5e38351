"""The one loop, and the parts that are neither loss nor learner."""
