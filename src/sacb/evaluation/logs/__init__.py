"""From a table or a store to one `Log`, whose design is stated or cannot be mistaken, and audited."""
