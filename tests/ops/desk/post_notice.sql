-- write: notice
INSERT INTO state.notices (text) VALUES (:text);
