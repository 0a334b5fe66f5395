"""What each command says, as text and tables that the terminal and the page both show."""
