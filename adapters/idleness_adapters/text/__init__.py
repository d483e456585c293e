"""What people and programs are shown: views of records, sentences about them, and errors in input."""
