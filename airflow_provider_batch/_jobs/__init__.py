"""The one engine that submits, follows, judges and stops: for single jobs, arrays and trees."""
