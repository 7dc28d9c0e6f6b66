"""From text, nested trees and postfix lists to tapes, and back to text."""
