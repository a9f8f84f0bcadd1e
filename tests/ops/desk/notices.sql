CREATE TABLE state.notices (text text NOT NULL, topic text);
