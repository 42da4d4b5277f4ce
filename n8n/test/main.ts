// One process for all, since loading n8n-workflow costs more than any test.
import './locks';
import './migrate';
import './storage';
import './trigger';
