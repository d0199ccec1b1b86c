"""Job trees and arrays: a journal that is the only truth, and drivers that can be killed at any moment."""
