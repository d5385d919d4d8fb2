"""The decision application: it turns a plant's Finding into at most one Prescription card."""

from recloser import Application
from recloser.ports.decision.plant import PlantSettings

APPLICATION = Application(PlantSettings, side_effects={"decision": ["card_sink"], "sweep": [], "closure": []})
