//! Keeps private DNS zones, links and record sets as declared.
