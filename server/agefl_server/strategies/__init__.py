"""What agefl adds to Flower's strategies, and what it knows about them."""
