"""From the expressions and ids of a request to the engine's trees and losses."""
