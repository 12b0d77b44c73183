"""What an app has registered, and what names stand for in its database."""
